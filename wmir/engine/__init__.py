"""Running a model under Lightning: the LightningModule, the Trainers, their callbacks, and tracking."""
