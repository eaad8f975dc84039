"""What users see of a fitted model. Nothing here changes the fitted means."""
