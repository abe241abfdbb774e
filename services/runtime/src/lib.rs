//! What every server shares at run time.
