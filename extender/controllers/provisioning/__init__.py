"""The controllers behind the admission check that asks an autoscaler for nodes."""
