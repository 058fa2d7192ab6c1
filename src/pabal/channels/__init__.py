"""The ways to reach a person, one module each.

To add a channel, subclass `base.ChannelSpec` in a new module, list it in `registry`, and write an
adapter whose settings name it. tests/channels/test_registry.py then names each type, such as the
stored `Channel`, that must list it too.
"""
