"""Limits on the memory of dropped results that is kept on a CPU, for later ones of the same size.

Fresh pages take several times as long to fault in as a product does. SYCL's CPU runtime maps them
for each allocation, and `malloc` for large blocks and after it has trimmed its heap.
"""

KEPT_BYTES, KEPT_BLOCKS = 128 << 20, 16
#: Two of these fit, for a loop that holds one.
LARGEST = KEPT_BYTES // 2
