def main(): print('2')
