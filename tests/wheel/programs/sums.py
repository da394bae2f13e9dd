"""Needs only NumPy: adds each type of array, and then marks steps as a training script does."""

import time

import numpy as np

import gradsync

gradsync.init()
rank, size = gradsync.rank(), gradsync.size()
total = size * (size + 1) // 2
for kind in np.float16, np.float32, np.float64, np.int32, np.int64:
    assert gradsync.sum(np.full(3, rank + 1, kind)).tolist() == [total] * 3
assert gradsync.broadcast(np.array([rank == 0, False])).tolist() == [True, False]
assert gradsync.sum(rank + 1) == total
print(f"{size} ranks agree", flush=True)

for _ in range(10):
    time.sleep(0.005)
    gradient = gradsync.average(np.full(1 << 18, rank + 1, np.float32))
    assert (gradient == total / size).all()
    gradsync.end_step()
