"""What the census compares. A subject is a part of an architecture, or a published model."""

SCORES, ENCODER, TOWER, DRAFT, MODEL = "scores", "encoder", "tower", "draft", "model"


def named(kind, name):
    return name if kind == SCORES else f"{kind} {name}"


def split(subject):
    """Its kind and its name."""
    kind, _, name = subject.rpartition(" ")
    return kind or SCORES, name
