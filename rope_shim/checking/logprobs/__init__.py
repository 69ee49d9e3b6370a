"""`check --engine`: a miniature's log-probs in the whole engine, against transformers'."""
