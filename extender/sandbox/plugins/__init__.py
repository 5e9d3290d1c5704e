"""The simulated device plugins.

`node_lock` and `cambricon` answer the kubelet and write to the API server. They leave the deciding to pure
functions over JSON, which return the annotations to write or raise a `ValueError`: `slots` with `mig`,
`mig_layouts` and `ascend` for the first, and `smlu` for the second.
"""
