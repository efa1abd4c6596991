//! Stories of a controller and its nodes.
