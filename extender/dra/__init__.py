"""The formats of `mode: dra`: rewritten pods, ResourceSlices and ResourceClaims. No I/O."""
