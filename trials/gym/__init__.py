"""Trains on Gymnasium environments. The probe and the sub-environments load no torch."""
