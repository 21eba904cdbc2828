"""A stock Flower app, on Flower's public API alone, for institutions that run a SuperNode already.

The app is a courier. On the SuperLink, ``server`` runs ``fedaudit serve --mailbox``. On each SuperNode, ``client`` runs
``fedaudit node --mailbox --once``. Flower carries the letters between the two mailboxes, signed and encrypted as ever.
"""
