"""The parts assembled: a coordinator, a site, and a whole consortium on one machine."""
