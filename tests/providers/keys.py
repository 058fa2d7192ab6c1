from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def pem(key, encryption=None):
    return key.private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, encryption or NoEncryption()
    ).decode()
