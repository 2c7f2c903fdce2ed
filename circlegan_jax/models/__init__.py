"""A trained model: sampling, its pictures, and exports."""
