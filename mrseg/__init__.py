"""Grey matter, white matter and CSF maps from a raw brain MRI."""
