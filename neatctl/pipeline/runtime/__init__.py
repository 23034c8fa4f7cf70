"""Carries out a plan: threads, queues and buffer pools."""
