"""Running tests where they can do no harm: Docker and local, behind one Protocol."""
