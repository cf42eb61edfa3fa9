"""The Beam graph, its runners and staging."""
