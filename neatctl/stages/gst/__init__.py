"""Cameras and streams, through GStreamer."""
