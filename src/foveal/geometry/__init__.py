"""The shapes that an object can have, each behind one protocol."""
