"""The fork server.

The binary embeds this directory and runs it under another name, so it imports nothing from the
rest of the package. Its other half is `engine/src/workers/fork/`.
"""
