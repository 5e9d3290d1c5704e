"""All of `mode: dra`, in which cards come from ResourceSlices and are given through ResourceClaims."""
