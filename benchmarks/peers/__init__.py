"""What the product is measured against.

`straight_port` and `outboxes` run in the benchmark's process. They start the Django projects under
`projects/` in a virtualenv of their own, since the peers' requirements conflict with the product's.
"""
