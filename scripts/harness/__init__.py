"""What several commands share: paths, builds, command lines, nodes and small protocol clients.

It imports only the standard library, because some commands run without scripts/python-env.
"""
