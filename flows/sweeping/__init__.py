"""`card sweep`: short trainings choose checkpoints, their decoding is searched, and the finalists are confirmed."""
