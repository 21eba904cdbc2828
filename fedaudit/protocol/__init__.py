"""What a coordinator can ask of a node, and the form in which questions and answers travel.

A *request* names a registered *statistic*, the sites that are asked, and a *query*. The query selects people, and sees
their features through a *view*. Whether a request may be answered is decided elsewhere, in ``fedaudit.disclosure``.

- What can be asked: ``registry``, ``selection``, ``views``, ``affine`` and ``design``.
- How a site works it out: ``site_data``, ``moments``, ``rounding`` and ``view_cache``.
- What travels: ``messages`` to a node and ``replies`` from it, both encoded by ``wire``.
- How a share of a sum is hidden, and a node recognized: ``rings``, ``masking`` and ``keys``.
"""
