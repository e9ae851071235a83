"""What every job shares: run folders, the three stages and their lifecycle, Ray and MLflow."""
