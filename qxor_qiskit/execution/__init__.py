"""Where it is computed: the exact engine, simulators and providers."""
