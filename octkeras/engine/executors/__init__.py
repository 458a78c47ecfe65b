"""Where trials and child runs are computed: in this process, or on Ray."""
