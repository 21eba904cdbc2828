"""How sure a share of the variance is: its interval, and what it becomes once extreme people are clipped.

``sums`` has all that leaves a site for this, ``intervals`` the mathematics, and ``compute`` the questions.
"""
