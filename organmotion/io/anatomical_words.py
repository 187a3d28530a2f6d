"""The words of structures' names, in lower case and mostly without their plurals."""

TARGETS = frozenset(
    ["ctv", "ctvn", "ctvp", "gtv", "gtvn", "gtvp", "ictv", "igtv", "isodose", "itv", "ptv", "ptvn", "ptvp"]
)
_PLANNING = """
    air all and avoid bag body bolus boost clip combined couch crop cyst effusion eval evaluation exhale external
    fiducial fid high implant inhale lesion low marker met metastasis minus mm cm gy cgy node oar opt organ outline plus
    prv region ring sliding stent sub surface target total trunc tumor tumour wall
"""
_PLACES = """
    ant anterior ascending bilateral common descending dist distal inf inferior internal large lat lateral left lower lt
    medial mid middle post posterior prox proximal right rt sm small sup superior transverse upper
"""
_ANATOMY = """
    abdomen adrenal airway anal antrum anus aorta appendage arteries artery atrial atrium autochthon bile bileduct
    bladder bone bowel bowelbag brachial brachiocephalic brain brainstem breast bronchia bronchial bronchus bulb caecum
    canal cardia carina carotid cartilage cauda cava cavity cecum celiac cerebellum cervix chest chestwall chiasm
    clavicle clavicula cochlea coeliac colon cord coronary costal diaphragm disc duct duodenum equina esophagus
    extremities eye face fat femoral femur fundus gall gallbladder gi gland gluteus great gut head heart hepatic hilum
    hip humerus ileum iliac iliopsoas intervertebral intestine ivc jejunum junction kidney largebowel larynx lens liver
    lobe loop lumen lung lymph mandible marrow maximus mediastinum medius mesenteric minimus muscle myocardium neck
    nerve oesophagus optic ovary pancreas parotid pelvic pelvis penile pericardial pericardium peritoneum pharynx
    pleura pleural plexus portal prostate pulmonary pylorus rectum renal rib sacrum scapula seminal sigmoid skeletal
    skin skull sma smallbowel smv spinal spinalcanal spinalcord spine spleen splenic sternum stomach subclavian
    subcutaneous svc tail thorax thyroid tissue torso trachea tract tree trunk ureter urethra urinary uterus vagina vein
    vena ventricle vertebra vertebrae vesicle vessel
"""
WORDS = TARGETS | frozenset((_PLANNING + _PLACES + _ANATOMY).split())
