"""The models of the task `keywords`: Feng and Lapata's, its baselines, and a learned ranker."""
