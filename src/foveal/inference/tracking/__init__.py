"""Online trackers: one frame's objects in, the same objects with identities out. Only `learned` imports torch."""
