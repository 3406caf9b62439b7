"""The Prefect flows: one short file each, which reads like the method's diagram. Start with `ground`."""
