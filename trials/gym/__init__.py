"""Trains on Gymnasium environments. The probe and the copies that it steps load no torch."""
