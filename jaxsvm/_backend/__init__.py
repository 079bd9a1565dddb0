"""Where and how arrays are computed: the namespace, loops, block sizes, memory and threads."""
