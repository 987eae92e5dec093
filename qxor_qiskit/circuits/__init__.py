"""What is computed: encodings, reservoirs, ansatzes and Pauli banks."""
