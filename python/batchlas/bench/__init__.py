"""`batchlas bench`: checked timings beside the array libraries' own matmul."""
