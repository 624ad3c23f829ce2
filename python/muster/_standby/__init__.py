"""A standby: an interpreter that does a worker's slow imports before that worker is needed.

The binary embeds this directory beside `_fork` and `_probe`, and it imports nothing else from the
package. Its other half is `engine/src/workers/standby/`.
"""
