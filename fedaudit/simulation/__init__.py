"""A whole consortium on one machine, from pooled data.

The way from the data to a run:

1. ``pooled`` describes the data, and ``defaults`` reads the study's missing settings off them.
2. ``partition`` gives each node its people and their rows.
3. Either ``reading`` and ``consortium`` make nodes of those in this process, with nothing on disk,
   or ``deployment`` writes the files of a real consortium and ``supervisor`` has ``launcher`` fork its processes.

``simulate`` is the command that joins these steps.
"""
