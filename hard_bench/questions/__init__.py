"""Rating test questions from many models' answers: the hard ones, and the doubtful keys."""
