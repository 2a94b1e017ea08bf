"""The web application that `conca lab` serves. It uses models only through their public API."""
