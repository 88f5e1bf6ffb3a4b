"""Finds out whether the programs of a launch could give another result if they ran side by side."""

from collections import defaultdict

import numpy as np


class Accesses:
    """The bytes that each program has read and written."""

    def __init__(self):
        self.reads, self.writes = defaultdict(list), defaultdict(list)

    def note(self, program, addresses, size, is_write):
        each_byte = np.unique(addresses)[:, None] + np.arange(size)
        (self.writes if is_write else self.reads)[program].append(each_byte.ravel())

    def race(self):
        """Whether one program writes a byte that another reads or writes."""
        written = {program: np.unique(np.concatenate(parts)) for program, parts in self.writes.items()}
        if not written:
            return False
        all_written = np.concatenate(list(written.values()))
        if len(np.unique(all_written)) < len(all_written):
            return True
        for program, parts in self.reads.items():
            read = np.concatenate(parts)
            changed = read[np.isin(read, all_written)]
            if not np.isin(changed, written.get(program, [])).all():
                return True
        return False
