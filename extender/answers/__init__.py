"""What `status`, `explain` and `fits` say. It is worked out from an engine, without I/O and in short steps.

An operator's command runs this on a list of the cluster. The leader runs it for tenants, who may not list.
"""
