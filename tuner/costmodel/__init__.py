"""Predicts a candidate's time: an analytic estimate, corrected by XGBoost."""
