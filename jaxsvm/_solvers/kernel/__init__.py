"""Methods for kernels, which work in the dual."""
