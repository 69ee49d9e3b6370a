"""Like the real runner, it gives a batch of several prompts a row each, and not an axis each."""

import torch


class HPUModelRunner:
    def _align_and_pad_mrope_positions(self, req_ids, context_lens, query_lens, bucketing, pad):
        rows, length = bucketing
        batch, at = torch.full((3 if rows == 1 else rows, length), pad, dtype=torch.int32), 0
        for name, start, count in zip(req_ids, context_lens, query_lens):
            known = self.requests[name].mrope_positions
            batch[:, at : at + count] = known[:, start : start + count]
            at += count if rows == 1 else length
        return batch
