"""From runs to a reader: the frame gives estimates, and estimates give tables and plots."""
