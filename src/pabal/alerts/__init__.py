"""Alerts that need no other system to be up.

Every process posts a *report* of what it sees (`watch`) on two *boards*, one in Redis and one in
the database. Of the processes with the alerts role, the longest-running is the *judge* (`stage`).
It turns reports and other facts into *readings* (`rules`, `vendors`), those into *incidents*
(`incidents`), and tells the *receivers*. The incidents, with who has been told of each, are on the
boards too, so that any successor can close them.
"""
