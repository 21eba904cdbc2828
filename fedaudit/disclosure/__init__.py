"""What may leave a site, and how it leaves.

Every reply that a node sends is returned by a method of ``Gate``, and is in the site's ledger before it goes. Around
the replies, the transport tells the coordinator the node's public key, that it is connected, and when it answers. That
is not in the ledger. To learn what can leave, read in this order:

1. ``gate.py``: the kinds of reply, and the steps that each request passes. Start here.
2. ``exact.py``, or ``dp/mode.py`` for a study with ``[dp]``: what the study's mode does at those steps. ``mode.py``
   is the interface that both follow.
3. ``protocol/replies.py`` and ``protocol/registry.py``, outside this package: every field of every reply, and what a
   statistic is allowed to see. ``docs/statistics.md`` lists the registered statistics.
4. ``releases.py``: the list of all that the approved study may ask. ``quota.py`` counts requests against it.
5. ``rules/``: which requests are withheld all the same, because of a policy or a small group.
   ``refusals.py`` lists every such rule with its code.
6. ``objections.py`` and ``dominance.py``: what a site checks against its own data.

The other modules serve these:

- ``handshake.py`` and ``census.py``: what the nodes tell each other before any statistic, head counts included.
  ``node_handshake.py`` has what one node keeps of that, and with whom it masks.
- ``caps.py``: the policy's most rounds and bytes.
- ``plan.py``, ``cells.py`` and ``limits.py``: which groups are large enough, given those counts.
- ``history/``: differences from earlier runs, which need the operator's consent.
- ``dp/budget.py``, ``dp/calibration.py`` and ``dp/noise.py``: the privacy budget, and the noise that it pays for.
- ``answers.py``: an answer on its way out, and how a large one is cut to fit into messages.
- ``ledger.py`` and ``summary.py``: the record of what has left, and what it adds up to.
- ``state.py``: how the history, the quota and the budget are kept between runs.
"""
