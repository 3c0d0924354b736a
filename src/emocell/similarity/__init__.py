"""Similarity between cases, and exact search.

- `measures`: the local measure and the weight of each feature; encoded queries.
- `packing`: cases packed into bytes, and the loss tables of queries.
- `index`, `scan`: the flat index, and its scan.
- `inverted_index`: the partitioned index, of which a search skips most.
- `search`: top-k search and the full similarity matrix.
"""
