"""Models and sandboxes on Ray. The loop, the search and the stored run stay in the process that was started."""
