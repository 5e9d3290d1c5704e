"""Sending each pod of a pod set that is placed by topology to one of its domains.

Such a pod waits behind the topology gate. To *pin* it is to add a domain's labels to its node selector, and
to lift the gate in the same write.
"""
